#include <array>
#include <chrono>
#include <vector>

#include "bridge.hpp"
#include "org_rallypoint_Native.h"

using namespace rallypoint;
using namespace rallypoint::jvm;

namespace {

Communicator& comm_at(jlong handle) { return *reinterpret_cast<Communicator*>(handle); }

}  // namespace

jlong Java_org_rallypoint_Native_join(JNIEnv* env, jclass, jbyteArray json) {
  return guarded(env, [&] {
    WorkerSettings settings = WorkerSettings::from_json(text_from(env, json));
    settings.interrupted = thread_is_interrupted;
    return reinterpret_cast<jlong>(new Communicator(Communicator::join(settings)));
  });
}

void Java_org_rallypoint_Native_freeCommunicator(JNIEnv*, jclass, jlong comm) { delete &comm_at(comm); }

jlongArray Java_org_rallypoint_Native_membership(JNIEnv* env, jclass, jlong handle) {
  return guarded(env, [&] {
    const Communicator& comm = comm_at(handle);
    return to_java(env, std::array<jlong, 7>{comm.rank(), comm.world_size(), comm.local_rank(), comm.local_world_size(),
                                             comm.generation(), comm.is_distributed(), comm.is_federated()});
  });
}

jbyteArray Java_org_rallypoint_Native_processorName(JNIEnv* env, jclass, jlong comm) {
  return guarded(env, [&] { return to_java(env, comm_at(comm).processor_name()); });
}

jlongArray Java_org_rallypoint_Native_stats(JNIEnv* env, jclass, jlong comm) {
  return guarded(env, [&] {
    const Stats stats = comm_at(comm).stats();
    return to_java(env, std::array<jlong, 4>{static_cast<jlong>(stats.calls), static_cast<jlong>(stats.bytes_sent),
                                             static_cast<jlong>(stats.bytes_received),
                                             std::chrono::round<std::chrono::nanoseconds>(stats.time_waiting).count()});
  });
}

void Java_org_rallypoint_Native_allreduce(JNIEnv* env, jclass, jlong comm, jobject data, jint op, jobject options) {
  guarded(env, [&] {
    const Memory memory(env, data);
    const Buffer& buffer = memory.buffer();
    comm_at(comm).allreduce(buffer.data, buffer.count, buffer.type, Op{op}, Options(env, options).get(buffer.layout));
    memory.store();
  });
}

void Java_org_rallypoint_Native_allreduceList(JNIEnv* env, jclass, jlong comm, jobjectArray list, jint op,
                                              jobject options) {
  guarded(env, [&] {
    constexpr jint spare_references = 16;
    const jsize length = env->GetArrayLength(list);
    if (env->EnsureLocalCapacity(length + spare_references) != JNI_OK) {
      throw Error(ErrorCode::invalid_argument, "the list is longer than this JVM lets native code hold; split it");
    }
    std::vector<Memory> memories;
    std::vector<Buffer> buffers;
    for (jsize index = 0; index < length; ++index) {
      jobject region = checked(env, env->GetObjectArrayElement(list, index));
      buffers.push_back(memories.emplace_back(env, region).buffer());
      env->DeleteLocalRef(region);
    }
    comm_at(comm).allreduce(buffers, Op{op}, Options(env, options).get());
    for (const Memory& memory : memories) memory.store();
  });
}

void Java_org_rallypoint_Native_broadcast(JNIEnv* env, jclass, jlong comm, jobject data, jint root, jobject options) {
  guarded(env, [&] {
    const bool is_root = comm_at(comm).rank() == root;
    const Memory memory(env, data, is_root ? Memory::Contents::needed : Memory::Contents::overwritten);
    comm_at(comm).broadcast(memory.data(), memory.size(), root, Options(env, options).get(memory.layout_for_moving()));
    if (!is_root) memory.store();
  });
}

void Java_org_rallypoint_Native_allgather(JNIEnv* env, jclass, jlong comm, jobject mine, jobject all, jobject options) {
  guarded(env, [&] {
    const Memory input(env, mine);
    const Memory output(env, all, Memory::Contents::overwritten);
    comm_at(comm).allgather(input.data(), input.size(), output.data(),
                            Options(env, options).get(input.layout_for_moving()));
    output.store();
  });
}

jobjectArray Java_org_rallypoint_Native_allgatherv(JNIEnv* env, jclass, jlong comm, jobject mine, jobject options) {
  return guarded(env, [&] {
    const Memory input(env, mine);
    Bytes all;
    const auto allocate = [&all](std::size_t total) {
      all.resize(total);
      return all.data();
    };
    const std::vector<std::size_t> sizes = comm_at(comm).allgatherv(
        input.data(), input.size(), allocate, Options(env, options).get(input.layout_for_moving()));
    const auto ranks = static_cast<jsize>(sizes.size());
    jobjectArray parts = checked(env, env->NewObjectArray(ranks, checked(env, env->FindClass("[B")), nullptr));
    std::span<const std::byte> rest = all;
    for (jsize rank = 0; const std::size_t size : sizes) {
      jbyteArray part = to_java(env, rest.first(size));
      env->SetObjectArrayElement(parts, rank++, part);
      env->DeleteLocalRef(checked(env, part));
      rest = rest.subspan(size);
    }
    return parts;
  });
}

void Java_org_rallypoint_Native_reduceScatter(JNIEnv* env, jclass, jlong comm, jobject from, jobject to,
                                              jlongArray counts, jint op, jobject options) {
  guarded(env, [&] {
    const jsize ranks = env->GetArrayLength(counts);
    std::vector<jlong> blocks(static_cast<std::size_t>(ranks));
    env->GetLongArrayRegion(counts, 0, ranks, blocks.data());
    const Memory input(env, checked(env, from));
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).reduce_scatter(input.data(), output.data(), std::vector<std::size_t>(blocks.begin(), blocks.end()),
                                 input.buffer().type, Op{op}, Options(env, options).get(input.buffer().layout));
    output.store();
  });
}

jbyteArray Java_org_rallypoint_Native_allreducev(JNIEnv* env, jclass, jlong comm, jbyteArray mine, jobject merge,
                                                 jobject options) {
  return guarded(env, [&] {
    Bytes value = bytes_from(env, mine);
    const auto fold = [&](Bytes& first, const Bytes& second) { call_merge(env, merge, first, second); };
    comm_at(comm).allreducev(value, fold, Options(env, options).get());
    return to_java(env, value);
  });
}

void Java_org_rallypoint_Native_barrier(JNIEnv* env, jclass, jlong comm, jobject options) {
  guarded(env, [&] { comm_at(comm).barrier(Options(env, options).get()); });
}

jboolean Java_org_rallypoint_Native_canRecoverFrom(JNIEnv* env, jclass, jlong comm, jint code) {
  return guarded(env, [&] {
    return static_cast<jboolean>(comm_at(comm).can_recover_from(static_cast<rallypoint::ErrorCode>(code)));
  });
}

jboolean Java_org_rallypoint_Native_canRejoin(JNIEnv* env, jclass, jlong comm) {
  return guarded(env, [&] { return static_cast<jboolean>(comm_at(comm).can_rejoin()); });
}

void Java_org_rallypoint_Native_rejoin(JNIEnv* env, jclass, jlong comm) {
  guarded(env, [&] { comm_at(comm).rejoin(); });
}

void Java_org_rallypoint_Native_checkpoint(JNIEnv* env, jclass, jlong comm, jobject state) {
  guarded(env, [&] {
    const Memory memory(env, state);
    comm_at(comm).checkpoint(memory.data(), memory.size());
  });
}

jbyteArray Java_org_rallypoint_Native_restore(JNIEnv* env, jclass, jlong comm, jobject options) {
  return guarded(env, [&] {
    const std::optional<Bytes> state = comm_at(comm).restore(Options(env, options).get());
    return state ? to_java(env, *state) : nullptr;
  });
}

void Java_org_rallypoint_Native_finish(JNIEnv* env, jclass, jlong comm, jobject options) {
  guarded(env, [&] { comm_at(comm).finish(Options(env, options).get()); });
}

void Java_org_rallypoint_Native_print(JNIEnv* env, jclass, jlong comm, jbyteArray text) {
  guarded(env, [&] { comm_at(comm).print(text_from(env, text)); });
}

void Java_org_rallypoint_Native_abort(JNIEnv* env, jclass, jlong comm, jbyteArray message) {
  guarded(env, [&] { comm_at(comm).abort(text_from(env, message)); });
}

void Java_org_rallypoint_Native_leave(JNIEnv* env, jclass, jlong comm) {
  guarded(env, [&] { comm_at(comm).leave(); });
}
