#include <vector>

#include "bridge.hpp"
#include "org_rallypoint_Native.h"

using namespace rallypoint;
using namespace rallypoint::jvm;

namespace {

/// The bytes of an array of Java Regions.
class MemoryList {
 public:
  MemoryList(JNIEnv* env, jobjectArray list) {
    constexpr jint spare_references = 16;
    const jsize length = env->GetArrayLength(list);
    if (env->EnsureLocalCapacity(length + spare_references) != JNI_OK) {
      throw Error(ErrorCode::invalid_argument, "the list is longer than this JVM lets native code hold; split it");
    }
    for (jsize index = 0; index < length; ++index) {
      jobject region = checked(env, env->GetObjectArrayElement(list, index));
      buffers_.push_back(memories_.emplace_back(env, region).buffer());
      env->DeleteLocalRef(region);
    }
  }

  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }
  void store() const {
    for (const Memory& memory : memories_) memory.store();
  }

 private:
  std::vector<Memory> memories_;
  std::vector<Buffer> buffers_;
};

/// The result of `call(allocate)`, which finds its sizes, as a byte[] for each of them.
template <class Call>
jobjectArray found_parts(JNIEnv* env, const Call& call) {
  Bytes all;
  const Allocator allocate = [&all](std::size_t total) {
    all.resize(total);
    return all.data();
  };
  const std::vector<std::size_t> sizes = call(allocate);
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
}

}  // namespace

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
    const MemoryList memories(env, list);
    comm_at(comm).allreduce(memories.buffers(), Op{op}, Options(env, options).get());
    memories.store();
  });
}

void Java_org_rallypoint_Native_reduce(JNIEnv* env, jclass, jlong comm, jobject data, jint op, jint root,
                                       jobject options) {
  guarded(env, [&] {
    const Memory memory(env, data);
    const Buffer& buffer = memory.buffer();
    comm_at(comm).reduce(buffer.data, buffer.count, buffer.type, Op{op}, root,
                         Options(env, options).get(buffer.layout));
    if (comm_at(comm).rank() == root) memory.store();
  });
}

void Java_org_rallypoint_Native_broadcastList(JNIEnv* env, jclass, jlong comm, jobjectArray list, jint root,
                                              jobject options) {
  guarded(env, [&] {
    const MemoryList memories(env, list);
    comm_at(comm).broadcast_list(memories.buffers(), root, Options(env, options).get());
    if (comm_at(comm).rank() != root) memories.store();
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
    return found_parts(env, [&](const Allocator& allocate) {
      return comm_at(comm).allgatherv(input.data(), input.size(), allocate,
                                      Options(env, options).get(input.layout_for_moving()));
    });
  });
}

void Java_org_rallypoint_Native_gather(JNIEnv* env, jclass, jlong comm, jobject mine, jobject all, jint root,
                                       jobject options) {
  guarded(env, [&] {
    const Memory input(env, mine);
    const Memory output(env, all, Memory::Contents::overwritten);
    comm_at(comm).gather(input.data(), input.size(), output.data(), root,
                         Options(env, options).get(input.layout_for_moving()));
    output.store();
  });
}

jobjectArray Java_org_rallypoint_Native_gatherv(JNIEnv* env, jclass, jlong comm, jobject mine, jint root,
                                                jobject options) {
  return guarded(env, [&] {
    const Memory input(env, mine);
    return found_parts(env, [&](const Allocator& allocate) {
      return comm_at(comm).gatherv(input.data(), input.size(), allocate, root,
                                   Options(env, options).get(input.layout_for_moving()));
    });
  });
}

void Java_org_rallypoint_Native_scatter(JNIEnv* env, jclass, jlong comm, jobject all, jobject to, jint root,
                                        jobject options) {
  guarded(env, [&] {
    const Memory input(env, all);
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).scatter(input.data(), output.data(), output.size(), root,
                          Options(env, options).get(output.layout_for_moving()));
    output.store();
  });
}

jobjectArray Java_org_rallypoint_Native_scatterv(JNIEnv* env, jclass, jlong comm, jobject all, jlongArray sizes,
                                                 jint root, jobject options) {
  return guarded(env, [&] {
    const Memory input(env, all);
    return found_parts(env, [&](const Allocator& allocate) {
      return comm_at(comm).scatterv(input.data(), sizes_from(env, sizes), allocate, root,
                                    Options(env, options).get(input.layout_for_moving()));
    });
  });
}

void Java_org_rallypoint_Native_scattervKnown(JNIEnv* env, jclass, jlong comm, jobject all, jlongArray sizes,
                                              jobject to, jint root, jobject options) {
  guarded(env, [&] {
    const Memory input(env, all);
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).scatterv(input.data(), sizes_from(env, sizes), output.data(), output.size(), root,
                           Options(env, options).get(output.layout_for_moving()));
    output.store();
  });
}

void Java_org_rallypoint_Native_alltoall(JNIEnv* env, jclass, jlong comm, jobject from, jobject to, jlong block_size,
                                         jobject options) {
  guarded(env, [&] {
    const Memory input(env, from);
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).alltoall(input.data(), output.data(), static_cast<std::size_t>(block_size),
                           Options(env, options).get(input.layout_for_moving()));
    output.store();
  });
}

jobjectArray Java_org_rallypoint_Native_alltoallv(JNIEnv* env, jclass, jlong comm, jobject from, jlongArray sizes,
                                                  jobject options) {
  return guarded(env, [&] {
    const Memory input(env, from);
    return found_parts(env, [&](const Allocator& allocate) {
      return comm_at(comm).alltoallv(input.data(), sizes_from(env, sizes), allocate,
                                     Options(env, options).get(input.layout_for_moving()));
    });
  });
}

void Java_org_rallypoint_Native_alltoallvKnown(JNIEnv* env, jclass, jlong comm, jobject from, jlongArray sizes,
                                               jobject to, jlongArray output_sizes, jobject options) {
  guarded(env, [&] {
    const Memory input(env, from);
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).alltoallv(input.data(), sizes_from(env, sizes), output.data(), sizes_from(env, output_sizes),
                            Options(env, options).get(input.layout_for_moving()));
    output.store();
  });
}

void Java_org_rallypoint_Native_reduceScatter(JNIEnv* env, jclass, jlong comm, jobject from, jobject to,
                                              jlongArray counts, jint op, jobject options) {
  guarded(env, [&] {
    const Memory input(env, from);
    const Memory output(env, to, Memory::Contents::overwritten);
    comm_at(comm).reduce_scatter(input.data(), output.data(), sizes_from(env, counts), input.buffer().type, Op{op},
                                 Options(env, options).get(input.buffer().layout));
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
