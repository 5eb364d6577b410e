#include "binding/session_arguments.h"

#include "binding/contents.h"

namespace cuda_allocator::binding {
namespace {

int toInt(Napi::Value value) { return value.As<Napi::Number>().Int32Value(); }
std::int64_t toInt64(Napi::Value value) { return value.As<Napi::Number>().Int64Value(); }
bool toFlag(Napi::Value value) { return value.As<Napi::Boolean>().Value(); }
std::string toText(Napi::Value value) { return value.As<Napi::String>().Utf8Value(); }

ort::Path toPath(Napi::Value value) {
#ifdef _WIN32
  const std::u16string wide = value.As<Napi::String>().Utf16Value();
  return {wide.begin(), wide.end()};
#else
  return toText(value);
#endif
}

ort::HostBytes toHostBytes(Napi::Value value) {
  const std::span<std::uint8_t> source = toSpan(value);
  ort::HostBytes bytes;
  bytes.reserve(source.size() + ort::kInputPadding);
  bytes.assign(source.begin(), source.end());
  return bytes;
}

template <class Convert>
auto toOptional(Napi::Value value, Convert convert) {
  return value.IsUndefined() ? std::nullopt : std::optional(convert(value));
}

template <class Convert>
auto toList(Napi::Value value, Convert convert) {
  const auto array = value.As<Napi::Array>();
  std::vector<decltype(convert(value))> list;
  list.reserve(array.Length());
  for (std::uint32_t i = 0; i < array.Length(); i++) list.push_back(convert(array.Get(i)));
  return list;
}

template <class First, class Second>
auto toPairs(Napi::Value value, First first, Second second) {
  return toList(value, [&](Napi::Value item) {
    const auto pair = item.As<Napi::Array>();
    return std::pair(first(pair.Get(0U)), second(pair.Get(1U)));
  });
}

ort::ConfigEntries toEntries(Napi::Value value) { return toPairs(value, toText, toText); }

}  // namespace

ort::ModelSettings toModelSettings(Napi::Value value) {
  const auto object = value.As<Napi::Object>();
  const Napi::Value model = object.Get("model");
  return {
      .path = model.IsString() ? std::optional(toPath(model)) : std::nullopt,
      .bytes = model.IsString() ? ort::HostBytes() : toHostBytes(model),
      .externalData = toPairs(object.Get("externalData"), toPath, toHostBytes),
      .freeDimensions = toPairs(object.Get("freeDimensionOverrides"), toText, toInt64),
      .config = toEntries(object.Get("extra")),
      .providers = toPairs(object.Get("executionProviders"), toText, toEntries),
      .intraOpThreads = toOptional(object.Get("intraOpNumThreads"), toInt),
      .interOpThreads = toOptional(object.Get("interOpNumThreads"), toInt),
      .optimizationLevel = toOptional(object.Get("graphOptimizationLevel"), toInt),
      .executionMode = toOptional(object.Get("executionMode"), toInt),
      .logSeverity = toOptional(object.Get("logSeverityLevel"), toInt),
      .logVerbosity = toOptional(object.Get("logVerbosityLevel"), toInt),
      .logId = toOptional(object.Get("logId"), toText),
      .optimizedModelPath = toOptional(object.Get("optimizedModelFilePath"), toPath),
      .profilePrefix = toOptional(object.Get("profileFilePrefix"), toPath),
      .memoryPattern = toOptional(object.Get("enableMemPattern"), toFlag).value_or(true),
      .cpuArena = toOptional(object.Get("enableCpuMemArena"), toFlag).value_or(true),
  };
}

ort::RunSettings toRunSettings(Napi::Value value) {
  const auto object = value.As<Napi::Object>();
  return {
      .logSeverity = toOptional(object.Get("logSeverityLevel"), toInt),
      .logVerbosity = toOptional(object.Get("logVerbosityLevel"), toInt),
      .tag = toOptional(object.Get("tag"), toText),
      .config = toEntries(object.Get("extra")),
  };
}

std::vector<ort::Input> toInputs(ThreadState& state, Napi::Value value) {
  return toList(value, [&](Napi::Value item) {
    const auto object = item.As<Napi::Object>();
    const Napi::Value data = object.Get("data");
    const Bytes offset = toBytes(object.Get("offset"));
    const Bytes size = toBytes(object.Get("byteLength"));
    return ort::Input{
        .name = toText(object.Get("name")),
        .type = toInt(object.Get("type")),
        .dims = toList(object.Get("dims"), toInt64),
        .buffer =
            data.IsNumber() ? prepareRead(state, {data.As<Napi::Number>().Uint32Value(), offset, size}) : Buffer(),
        .bytes = data.IsTypedArray() ? toHostBytes(data) : ort::HostBytes(),
        .strings = data.IsArray() ? toList(data, toText) : std::vector<std::string>(),
        .offset = offset,
        .size = size,
    };
  });
}

std::vector<ort::Output> toOutputs(Napi::Value value) {
  return toList(value, [](Napi::Value item) {
    const auto object = item.As<Napi::Object>();
    return ort::Output{.name = toText(object.Get("name")), .onDevice = toFlag(object.Get("onDevice"))};
  });
}

}  // namespace cuda_allocator::binding
