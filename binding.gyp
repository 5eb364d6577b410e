# Release builds, and the fallback when no prebuilt binary matches. CMakeLists.txt compiles the same files.
{
  # The Windows prebuild is cross-compiled, so gyp takes it for Linux.
  "variables": { "mingw%": 0 },
  "targets": [
    {
      "target_name": "cuda_allocator",
      "sources": ["<!@(node -p \"fs.readdirSync('native/units').map(name => 'native/units/' + name).join(' ')\")"],
      "include_dirs": ["native", "<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS", "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"],
      "cflags!": ["-fno-exceptions", "-O3"],
      "cflags": ["-O2"],
      "cflags_cc!": ["-fno-exceptions", "-fno-rtti", "-std=gnu++17", "-std=gnu++20"],
      "cflags_cc": ["-std=c++20", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wno-missing-field-initializers"],
      "conditions": [
        ["OS=='linux' and mingw==0", { "libraries": ["-ldl"] }],
        ["mingw==1", { "ldflags!": ["-rdynamic"] }]
      ],
      "xcode_settings": {
        "CLANG_CXX_LANGUAGE_STANDARD": "c++20",
        "GCC_ENABLE_CPP_EXCEPTIONS": "YES",
        "GCC_ENABLE_CPP_RTTI": "YES",
        "GCC_SYMBOLS_PRIVATE_EXTERN": "YES",
        "MACOSX_DEPLOYMENT_TARGET": "11.0"
      },
      "defines!": ["_HAS_EXCEPTIONS=0"],
      "msvs_settings": {
        "VCCLCompilerTool": { "ExceptionHandling": 1, "AdditionalOptions!": ["-std:c++17"], "AdditionalOptions": ["-std:c++20"] }
      }
    }
  ]
}
