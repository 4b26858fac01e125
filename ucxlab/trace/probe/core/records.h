/*
 * The format of a process's trace file. The Python reader parses this file, so it holds only enums and
 * structs, with no implicit padding. docs/format.md explains it.
 */
#pragma once

#include <stdint.h>

enum {
    FORMAT_VERSION = 2,
    /* The header fills one page, and every chunk is a whole number of them. */
    PAGE_BYTES = 4096,
    BLOCK_BYTES = 16384,
    PACK_ROWS = 320,
    PACK_GROUP = 32,
    PACK_CHANGES = 16,
};

enum level { LEVEL_OFF, LEVEL_COUNTS, LEVEL_PROFILE, LEVEL_EVENTS };

enum file_flag {
    FILE_CLOSED = 1,
    FILE_COUNTS_INCOMPLETE = 2,
    FILE_OPEN_INCOMPLETE = 4, /* there was no room even for an open event */
    FILE_FAULTED = 8,         /* a mapped page was lost, and may show an old state */
    FILE_KEEPS_LAST = 16,
    FILE_TOTALS_INCOMPLETE = 128,
};

/* The cycle counter and CLOCK_MONOTONIC, read together. */
struct clock_pair {
    uint64_t ticks;
    uint64_t ns;
};

enum stop_cause {
    STOP_NONE,
    STOP_SIZE_CAP,
    STOP_ADDRESS_SPACE,    /* the cap had to be lowered to what could be mapped */
    STOP_FILE_SIZE_LIMIT,  /* RLIMIT_FSIZE */
    STOP_FILE_GONE,        /* its path leads to nothing, or to another file */
    STOP_TOO_MANY_OBJECTS, /* the ids of workers or interfaces ran out */
    STOP_SYSTEM_ERROR,
    STOP_FILE_CHANGED, /* it was cut short or overwritten */
};

/* When and why records began to be lost. `error` is Linux's errno, for STOP_SYSTEM_ERROR. */
struct stop {
    uint64_t ticks;
    uint32_t cause;
    uint32_t error;
};

struct file_header {
    char magic[8];
    uint32_t version;
    uint32_t level;
    uint32_t flags;
    uint32_t pid;
    uint64_t born;   /* the kernel's start time of the process, which tells a reused pid */
    uint64_t length; /* of the file, which tells a truncated copy */
    uint64_t dropped;
    uint64_t wall_ns; /* CLOCK_REALTIME at `start` */
    struct clock_pair start;
    struct clock_pair end; /* until the file is closed: when the process was last seen */
    uint64_t ticks_per_1000_events;
    uint64_t packing_ticks; /* spent in packing and writing */
    char host[72];
    char boot[40];
    char pid_namespace[32];
    char clock[64]; /* processes with equal `boot` and `clock` share a counter */
    struct stop events_stopped;
    struct stop counts_stopped;
    uint64_t pages;       /* chunks that are not blocks */
    uint64_t blocks;      /* written so far */
    uint64_t first_block; /* those before it were overwritten, */
    uint64_t kept_from;   /* and held only events that had ended by these ticks */
    uint64_t sum;         /* of the rest of this header, once the file is closed */
    uint64_t serials[64]; /* given out so far, by stream */
};

enum stream {
    STREAM_TEXT,
    STREAM_TALLY,
    STREAM_WORKER,
    STREAM_IFACE,
    STREAM_ENDPOINT,
    STREAM_OP,
    STREAM_TRANSFER,
    STREAM_ARRIVAL,
    STREAM_REGISTRATION,
    STREAM_MARK,
    STREAM_CONTROL,
    STREAM_CALL,
    STREAM_REQUEST,
    STREAM_TOTAL,
    STREAM_POLLING,
    STREAM_CONNECTION, /* marks that must outlast the events around them */
    STREAM_REGION,
    STREAM_COUNT,
};

/* The first three are pages, which change in place. */
enum chunk_type { CHUNK_CELLS = 1, CHUNK_EVENTS, CHUNK_OPEN_BLOCK, CHUNK_BLOCK };

struct chunk_header {
    uint32_t check;
    uint32_t length;
    uint16_t type;
    /* Of a page of slots. */
    uint16_t stream;
    uint32_t slot_bytes;
    /* Of a block. An open one has only `number`, `used` and `sum`, and a page a `sum` after closing. */
    uint64_t number;
    uint64_t first;          /* the earliest start in it, */
    uint64_t last;           /* and the latest */
    struct clock_pair clock; /* when it was written */
    uint64_t records;
    uint32_t used;
    uint32_t sum;
};

/*
 * Precedes each record, which counts once its `kind` is not 0. A `ref` is 256 times a serial number, plus 1,
 * plus the stream. A `key` of an object is its address over 8, cut to 32 bits.
 */
struct slot_header {
    uint64_t ref;
    uint32_t thread;
    uint32_t open;
};

/* Precedes `count` packed slots of `words` 64-bit words each. */
struct pack_header {
    uint16_t stream;
    uint16_t words;
    uint16_t count;
    uint16_t length;
};

enum text_kind {
    TEXT_COMMAND = 1,
    TEXT_ENVIRONMENT,
    TEXT_CONFIG,
    TEXT_LIBRARY,
    TEXT_PROTOCOLS,
    TEXT_UNOBSERVED,
    TEXT_FUNCTION,     /* id, kind and name, with tabs between */
    TEXT_COMMUNICATOR, /* id, key, job, family of MPI, own rank in the world, name, members, remote members */
    /* id, build id or size:time, lowest address, path */
    TEXT_MODULE,
    /* id, then "native", module, address; or "python", line, function, file; or "stack", site, its caller */
    TEXT_SITE,
    TEXT_STACKS, /* how many callers a site may have */
    TEXT_REGION, /* id and name */
};

struct text_record {
    uint8_t kind;
    uint8_t length;
    uint8_t continues;
    char text[61];
};

/* Wireup packets, which UCX's own thread may send, have cells of their own and so need no lock. */
enum uct_op { UOP_AM, UOP_PUT, UOP_GET, UOP_ATOMIC, UOP_TAG, UOP_WIREUP, UOP_COUNT };
enum method { METHOD_SHORT, METHOD_BCOPY, METHOD_ZCOPY, METHOD_COUNT };

struct cell {
    uint64_t count;
    uint64_t nbytes;
    uint64_t no_resource;
};

struct tally_record {
    uint64_t kind;
    char transport[32];
    char device[64];
    struct cell cells[UOP_COUNT][METHOD_COUNT];
};

/* The lowest bit of each part of a total's `place`. PLACE_LOST stands for any site and region that had no
 * room. */
enum { PLACE_SITE = 0, PLACE_REGION = 16, PLACE_FUNCTION = 48, PLACE_LOST = 0xffff };

/*
 * The same for its `outcome`, whose parts are bytes. The first is an op's kind, with TOTAL_SYNC, or
 * TOTAL_CALL. The size is 0 if unknown, else 1 + the least power of two that holds it. The transfer is 0, or
 * 1 + METHOD_COUNT * its uct_op + its method: with its packet, that implies a protocol where none was seen.
 */
enum { OUTCOME_SIZE = 8, OUTCOME_STATUS = 16, OUTCOME_PROTOCOL = 32, OUTCOME_TRANSPORT = 40 };
enum { OUTCOME_TRANSFER = 48, OUTCOME_PACKET = 56 };
enum { TOTAL_CALL = 64, TOTAL_SYNC = 128, TOTAL_UNFOLLOWED = 127, TOTAL_BUCKETS = 88 };

/*
 * One thread's operations, or calls, that had one place and outcome. Where the status is "in progress", it
 * counts those that are open, once those that ended on other threads are taken off.
 */
struct total_record {
    uint64_t kind;
    uint64_t place;
    uint64_t outcome;
    uint64_t since; /* when the open call began */
    uint64_t count;
    uint64_t nbytes;
    uint64_t ended_elsewhere;
    uint64_t nbytes_elsewhere;
    /* A sample adds to the ticks and buckets as often as the operations that it stands for. */
    uint64_t timed;
    uint64_t ticks;
    uint64_t own_ticks;
    uint64_t longest;
    char transport[32];
    uint64_t buckets[TOTAL_BUCKETS]; /* 2n begins at 2^n ticks, and 2n + 1 at one and a half times that */
};

enum object_flag {
    OBJECT_EARLIER = 1,     /* made before the recording began */
    OBJECT_SHARED = 2,      /* a worker for many threads */
    OBJECT_PEER_IS_EP = 4,  /* `peer_address` names an endpoint, not an interface */
    OBJECT_PEER_ERRORS = 8, /* a worker with an endpoint that asked for peer error handling */
    OBJECT_BACKLOG = 16,    /* a worker that held unexpected messages when the recording began */
    OBJECT_STAGING = 32,    /* an endpoint by which a worker copies to and from a device's memory */
};

struct worker_record {
    uint8_t kind;
    uint8_t flags;
    uint16_t id;
    uint32_t request_bytes;
    uint64_t segment_bytes;
    uint64_t tag_sender_mask;
    uint64_t polls;
    uint64_t empty_polls;
};

/* Addresses are kept as hashes: enough to join two ends, and nothing to reach them by. */
struct iface_record {
    uint8_t kind;
    uint8_t flags;
    uint16_t id;
    uint32_t worker; /* 0 when the program opened it through UCT */
    uint64_t start;
    uint64_t device_address;
    uint64_t address;
    char transport[32];
    char device[64];
};

struct endpoint_record {
    uint8_t kind;
    uint8_t flags;
    uint16_t iface;
    uint32_t key;
    uint64_t start;
    uint64_t owner; /* key of the UCP endpoint whose creation made it, or 0 */
    uint64_t address;
    uint64_t peer_device_address;
    uint64_t peer_address;
    uint32_t sent; /* the last `sequence` */
    uint32_t spare;
};

enum op_kind {
    OP_TAG_SEND = 1,
    OP_TAG_RECV,
    OP_AM_SEND,
    OP_AM_RECV,
    OP_STREAM_SEND,
    OP_STREAM_RECV,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_FLUSH,
    /* These are in STREAM_CONTROL, with a worker's id or 0 in `tag`, and an endpoint's key or 0 in `object`.
     */
    OP_EP_CREATE,
    OP_EP_CLOSE,
    OP_FENCE,
    OP_MEM_MAP,
    OP_MEM_UNMAP,
};

enum op_flag {
    OP_ON_WORKER = 1,   /* `object` is a worker's id, not an endpoint's key */
    OP_FOLDED = 2,      /* it is also its one short transfer, on the UCT endpoint with key `link` */
    OP_DELIVERED = 4,   /* completed by the arrival with ref `link` */
    OP_FROM_HANDLE = 8, /* receives the probed message or active-message descriptor with key `link` */
    OP_TAG_KNOWN = 16,  /* `tag` is the sender's */
    OP_SYNC = 32,
    OP_UNFOLLOWED = 64, /* its completion could not be watched */
    OP_WITHDRAWN = 128, /* the program cancelled it before it had matched */
};

enum { MEMORY_UNSEEN = 255 };

/* Written when the call begins and completed in place. `posted` and `end` are ticks after `start`. */
struct op_record {
    uint64_t start;
    uint64_t tag;
    uint64_t ignored; /* the bits of the tag that a receive's mask leaves out */
    uint64_t nbytes;
    uint64_t posted;
    uint64_t end;
    uint64_t link;
    uint32_t object;
    uint32_t site;     /* with its region, as in a total's `place`; 0 within a call of MPI */
    uint32_t sequence; /* of the packet, if OP_FOLDED */
    uint8_t kind;
    int8_t status;
    uint8_t memory;
    uint8_t flags;
};

/* UCP's active-message ids. */
enum packet {
    PACKET_NONE = 0,
    PACKET_WIREUP = 1,
    PACKET_EAGER_ONLY = 2,
    PACKET_EAGER_FIRST = 3,
    PACKET_EAGER_MIDDLE = 4,
    PACKET_SYNC_ONLY = 6,
    PACKET_SYNC_FIRST = 7,
    PACKET_SYNC_ACK = 8,
    PACKET_RTS = 9,
    PACKET_ATS = 10,
    PACKET_RTR = 11,
    PACKET_DATA = 12,
    PACKET_OFFLOAD_SYNC_ACK = 14,
    PACKET_STREAM = 15,
    PACKET_ATP = 16,
    PACKET_PUT = 17,
    PACKET_GET_REQUEST = 18,
    PACKET_GET_REPLY = 19,
    PACKET_ATOMIC_REQUEST = 20,
    PACKET_ATOMIC_REPLY = 21,
    PACKET_COMPLETION = 22,
    PACKET_AM_ONLY = 23,
    PACKET_AM_FIRST = 24,
    PACKET_AM_MIDDLE = 25,
    PACKET_AM_ONLY_REPLY = 26,
    /* Not UCP's: a rendezvous request for an active message, for anything but that or a tag, and in hardware.
     */
    PACKET_AM_RTS = 64,
    PACKET_OTHER_RTS = 65,
    PACKET_OFFLOAD_RTS = 66,
};

/*
 * What a packet's protocol header says. `label` is the tag, the active-message header or the receiver's
 * request id; `id` the sender's request or message id, folded to 32 bits; `size` the whole message's payload.
 * `sequence` counts UCP's active messages but wireup, from 1: those that left an endpoint, or reached an
 * interface.
 */
struct wire {
    uint64_t label;
    uint64_t size;
    uint32_t id;
    uint32_t sequence;
};

/* What `origin` holds: an op's or arrival's ref, a protocol request's key, or a key inside some request. */
enum origin { ORIGIN_NONE, ORIGIN_CAUSE, ORIGIN_REQUEST, ORIGIN_POINTER };

struct transfer_record {
    uint64_t start;
    struct wire wire;
    uint64_t nbytes;
    uint64_t posted;
    uint64_t end;
    uint64_t origin;
    uint32_t endpoint;
    uint16_t iface;
    uint8_t kind; /* 1 + enum uct_op */
    uint8_t method;
    uint8_t packet;
    uint8_t protocol; /* line of TEXT_PROTOCOLS, from 1 */
    uint8_t origin_kind;
    int8_t status;
    uint16_t unfollowed;
    /* Of a put or get by a device's copy transport: 1 + the ucs_memory_type_t of each end; otherwise 0. */
    uint8_t local_memory;
    uint8_t remote_memory;
};

/*
 * Where earlier receives may be unseen, a wait is looked for: on a worker older than the recording, and by a
 * flight recorder. Only the latter also finds that no message with the tag was waiting: this one is then the
 * first to wait, or is taken at once.
 */
enum arrival_kind { ARRIVAL_PLAIN = 1, ARRIVAL_WAITS, ARRIVAL_WAITS_FIRST, ARRIVAL_TAKEN };

struct arrival_record {
    uint64_t start;
    struct wire wire;
    uint32_t socket; /* 1 + the descriptor that the thread read last */
    uint16_t iface;
    uint8_t kind;
    uint8_t packet;
};

struct registration_record {
    uint64_t start;
    uint64_t end;
    uint64_t nbytes;
    uint64_t origin;
    uint8_t kind;
    uint8_t origin_kind;
    int8_t status;
    char domain[37];
};

enum call_flag {
    CALL_FRUITLESS = 1, /* polls that found nothing */
    CALL_FAILED = 2,
    CALL_RESUMED = 4, /* the rest of a call whose callback made calls of its own */
    CALL_OPAQUE = 8,  /* its arguments could not be read */
};

enum { PEER_NONE = -1, PEER_ANY = -2, TAG_NONE = -1 };

/* A call of MPI or OpenSHMEM, or a run of polls. `function` and `communicator` are ids in the texts. */
struct call_record {
    uint64_t start;
    uint64_t end;
    uint64_t nbytes;
    uint64_t outside; /* ticks between the polls of a run */
    uint32_t repeats;
    uint32_t site;
    uint32_t communicator;
    int32_t peer;
    int32_t tag;
    uint16_t function;
    uint8_t flags;
    uint8_t kind;
};

enum request_kind {
    REQUEST_RECEIVE = 1, /* was made; with no handle, it is the receiving half of a send-receive */
    REQUEST_OTHER,
    REQUEST_STARTED,
    REQUEST_DONE,
    REQUEST_RECEIVED, /* done, with what its status says */
    REQUEST_FREED,
};

/* What the call that began at `start` did to a request. `place` is where the program keeps its handle. */
struct request_record {
    uint64_t start;
    uint64_t nbytes;
    uint32_t handle;
    uint32_t place;
    int32_t peer;
    int32_t tag;
    uint64_t kind;
};

/* Calls of ucp_worker_progress and ucp_worker_wait in close succession. `end` moves on with each. */
struct polling_record {
    uint64_t start;
    uint64_t end;
    uint64_t kind;
};

/* `name` is an id in the texts. */
struct region_record {
    uint64_t start;
    uint64_t end;
    uint32_t name;
    uint16_t depth;
    uint16_t kind;
};

enum mark_kind {
    MARK_BIND = 2, /* request `value` serves `ref`, an origin of kind `worker`, with protocol `detail` */
    MARK_REQUEST,  /* op `ref` returned the request with key `value` */
    MARK_CLAIM,    /* a probe took the message with key `ref` and tag `value` off the unexpected queue */
    MARK_HANDLE,   /* arrival `ref` gave the program the descriptor `value`; `detail` if a rendezvous */
    MARK_CONNECT,  /* the program made the UCP endpoint with key `value` */
    MARK_MAPPED,   /* cause `ref` joined the rkey_ptr queue with protocol `value`; `detail` if it was empty */
    MARK_SEGMENT,  /* a segment was copied until `value` */
    MARK_GAP,      /* no progress until `value`; `detail` if the worker was armed */
    MARK_SOCKET, /* descriptor `ref` - 1 now holds the TCP connection `value`; `detail` if it was accepted */
    MARK_DIALED, /* the UCT endpoint with key `ref` opened the TCP connection `value` */
};

struct mark_record {
    uint64_t start;
    uint64_t value;
    uint64_t ref;
    uint16_t worker;
    uint8_t kind;
    uint8_t detail;
    uint32_t spare;
};
