/* Spans that the program names. A thread keeps its open ones even while nothing records. */
#pragma once

#include "hooks/thread.h"

#pragma GCC visibility push(hidden)

/* A region is closed by its handle, or as the last one pushed of its family. NVTX's domains follow these. */
enum { BY_HANDLE, FAMILY_OF_HEADER, FAMILY_OF_NVTX };

/* The same number for the same text, for as long as the process lives; PLACE_LOST once there are too many. */
uint32_t region_name(const char *text);
bool region_name_exists(uintptr_t number);
uint64_t region_open(uint32_t name, uint32_t family);
/* On any thread. A handle that is 0, or has been closed, is ignored. */
void region_close(uint64_t handle);
/* Returns how many of its family were open around it, or -1 if none was open. */
int region_pop(uint32_t family);
int region_count(uint32_t family);

/* The thread has joined a recording: the regions that it has open began with that. */
void regions_resume(struct thread *thread);
/* The thread has ended. */
void regions_abandon(struct thread *thread);

#pragma GCC visibility pop
