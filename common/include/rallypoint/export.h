#ifndef RALLYPOINT_EXPORT_H
#define RALLYPOINT_EXPORT_H

#define RP_API __attribute__((visibility("default")))

#endif
