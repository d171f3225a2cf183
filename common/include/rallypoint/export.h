#ifndef RALLYPOINT_EXPORT_H
#define RALLYPOINT_EXPORT_H

#define RP_API __attribute__((visibility("default")))

/* The C++ types live in this inline namespace, so that a binary built against another release fails to link, and never
 * misreads a struct. A function is tied to the release by the types that it takes. */
#define RP_RELEASE_NAMESPACE v0_2

#endif
