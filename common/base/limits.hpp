#pragma once

#include <chrono>
#include <cstddef>

/// Every bound on what others can make us hold. docs/security.md states them.
namespace rallypoint::detail::limits {

inline constexpr std::size_t frame_bytes = 1U << 20U;
/// A stranger gets less room, so that `pending_handshakes` of them cannot fill the memory.
inline constexpr std::size_t handshake_frame_bytes = 16U << 10U;
inline constexpr int json_nesting = 16;
inline constexpr std::size_t task_id_bytes = 1024;
inline constexpr std::size_t label_bytes = 256;
/// Of a `print` or an `abort`.
inline constexpr std::size_t message_bytes = 64U << 10U;
/// Beyond this many connections that have not proved the token, plus one for each worker, the oldest is closed.
inline constexpr std::size_t pending_handshakes = 1024;
inline constexpr std::chrono::seconds handshake_time{10};
/// How long a silent tracker or worker is given to explain a failure, where `heartbeat_timeout` is longer.
inline constexpr std::chrono::seconds answer_time{30};
/// A connection whose reader falls further behind than this is closed.
inline constexpr std::size_t queued_output_bytes = 8U << 20U;
/// Of log lines that wait for a reader.
inline constexpr std::size_t queued_log_bytes = 8U << 20U;
/// A worker's `print` waits while this much of its text has yet to be written.
inline constexpr std::size_t unwritten_print_bytes = 64U << 10U;
/// Of the stalled groups, messages and links that one heartbeat tells of, each.
inline constexpr std::size_t reported_waits = 8;
/// Of the questions in one probe.
inline constexpr std::size_t questions = 64;
/// Of the different stacks in one worker's answer, the frames of each, and the size of them all.
inline constexpr std::size_t stacks = 32;
inline constexpr std::size_t stack_frames = 64;
inline constexpr std::size_t stack_bytes = 64U << 10U;
/// A worker that has not read its stacks by then answers without them.
inline constexpr std::chrono::seconds stack_reading_time{1};
/// A contact is no longer than the handshake that gave it, so this many fit a frame. The workers of a job that is no
/// larger get all with their ranks.
inline constexpr std::size_t contacts_in_frame = 32;
/// Of one worker. A subgroup is in use from its first collective until it is left.
inline constexpr std::size_t groups_in_use = 4096;
inline constexpr std::size_t open_requests = 1U << 20U;
/// Of one link, and so also of the interfaces that the setting `host` lists.
inline constexpr int streams = 64;
inline constexpr int workers = 1 << 20;

}  // namespace rallypoint::detail::limits
