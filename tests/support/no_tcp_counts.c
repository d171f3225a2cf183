/* Preloaded, it imitates gVisor, which counts no bytes in TCP_INFO. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int optname, void* optval, socklen_t* optlen) {
  const int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
  if (result == 0 && level == IPPROTO_TCP && optname == TCP_INFO && *optlen >= sizeof(struct tcp_info)) {
    ((struct tcp_info*)optval)->tcpi_bytes_received = 0;
  }
  return result;
}
