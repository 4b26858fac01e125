/* What the hooks do when a recording begins or ends. */
#include "context/sites.h"
#include "hooks/objects.h"

void recording_began(void)
{
    sites_begin();
    libraries_publish();
    objects_publish();
}

void recording_ended(void)
{
    objects_publish();
}
