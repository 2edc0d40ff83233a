{
  "variables": {
    "werror%": 0,
    "sanitize%": 0,
  },
  "targets": [
    {
      "target_name": "rdma",
      "sources": [
        "native/addon.cc",
        "native/address_handle.cc",
        "native/address_vector.cc",
        "native/backing_store.cc",
        "native/budget.cc",
        "native/cm_id.cc",
        "native/completion_queue.cc",
        "native/context.cc",
        "native/device.cc",
        "native/event_channel.cc",
        "native/fields.cc",
        "native/fork_guard.cc",
        "native/mapping.cc",
        "native/memory_region.cc",
        "native/memory_window.cc",
        "native/protection_domain.cc",
        "native/queue_pair.cc",
        "native/receive_requests.cc",
        "native/resource.cc",
        "native/send_requests.cc",
        "native/shared_arrays.cc",
        "native/shared_listener.cc",
        "native/shared_receive_queue.cc",
        "native/socket_address.cc",
        "native/teardown.cc",
        "native/thread_pool.cc",
        "native/watcher.cc",
      ],
      "include_dirs": ["<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": [
        "NAPI_VERSION=8",
        "NAPI_CPP_EXCEPTIONS",
        "NODE_ADDON_API_DISABLE_DEPRECATED",
        "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS",
      ],
      # A Node that shares its libuv, such as conda's, has uv.h beside its own headers' folder.
      "cflags": ["-idirafter<(node_root_dir)/include"],
      # Newer Nodes ask for C++20, which N-API does not need and RHEL 8's compiler does not know.
      "cflags_cc!": ["-fno-exceptions", "-std=gnu++20"],
      # A vector load of fields that JavaScript has just stored one by one stalls the CPU.
      "cflags_cc": ["-std=gnu++17", "-fexceptions", "-fvisibility=hidden", "-fno-plt", "-fno-tree-vectorize", "-Wall", "-Wextra"],
      # Threads and fork handlers outlive the worker that loaded the addon.
      "ldflags": ["-Wl,-z,nodelete"],
      "libraries": ["-libverbs", "-lrdmacm", "-ldl"],
      "conditions": [
        ["werror==1", {"cflags_cc": ["-Werror"]}],
        ["sanitize==1", {
          "cflags_cc": ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-g", "-O1"],
          "ldflags": ["-fsanitize=address,undefined"],
        }],
      ],
    },
  ],
}
