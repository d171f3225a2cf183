#include "bridge.hpp"
#include "org_rallypoint_Native.h"

using namespace rallypoint;
using namespace rallypoint::jvm;

void Java_org_rallypoint_Native_send(JNIEnv* env, jclass, jlong comm, jobject data, jint to, jint tag,
                                     jobject options) {
  guarded(env, [&] {
    const Memory input(env, data);
    comm_at(comm).send(input.data(), input.size(), to, tag, Options(env, options).get(input.layout_for_moving()));
  });
}

jint Java_org_rallypoint_Native_recv(JNIEnv* env, jclass, jlong comm, jobject buffer, jint source, jint tag,
                                     jobject options) {
  return guarded(env, [&] {
    const Memory output(env, buffer, Memory::Contents::overwritten);
    const int sender = comm_at(comm).recv(output.data(), output.size(), source, tag,
                                          Options(env, options).get(output.layout_for_moving()));
    output.store();
    return sender;
  });
}

jbyteArray Java_org_rallypoint_Native_recvBytes(JNIEnv* env, jclass, jlong comm, jint source, jint tag,
                                                jintArray sender, jobject options) {
  return guarded(env, [&] {
    const Received message = comm_at(comm).recv_bytes(source, tag, Options(env, options).get());
    env->SetIntArrayRegion(sender, 0, 1, &message.source);
    return to_java(env, *checked(env, &message.data));
  });
}

jint Java_org_rallypoint_Native_sendrecv(JNIEnv* env, jclass, jlong comm, jobject data, jint to, jobject buffer,
                                         jint source, jint tag, jobject options) {
  return guarded(env, [&] {
    const Memory input(env, data);
    const Memory output(env, buffer, Memory::Contents::overwritten);
    const int sender =
        comm_at(comm).sendrecv(input.data(), input.size(), to, output.data(), output.size(), source, tag,
                               Options(env, options).get(input.layout_for_moving()), output.layout_for_moving());
    output.store();
    return sender;
  });
}
