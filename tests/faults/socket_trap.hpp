#pragma once

namespace puppet {

/// After a SIGUSR2, this process counts its connects, accepts and sends, and kills itself just before this one.
void set_trap(int socket_call);

}  // namespace puppet
