#pragma once

#include <pthread.h>

#include <csignal>
#include <memory>
#include <thread>
#include <utility>

namespace rallypoint::detail {

/// Starts a thread that takes no signals, so that the program's handlers run on its own threads.
template <class Body>
std::thread start_thread(Body body) {
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const auto restore = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(restore)> guard(&previous, restore);
  return std::thread(std::move(body));
}

}  // namespace rallypoint::detail
