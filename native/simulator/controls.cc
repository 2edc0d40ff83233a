// What require(process.env.RDMA_SIMULATOR) gives. lib/testing makes the public API of it.
#include <node_api.h>

#include <stdexcept>

#include "connection_manager.h"
#include "queue_pair.h"

namespace simulator {
namespace {

// N-API is called only outside a Call, because V8 may collect garbage and so come back in.
struct Arguments {
  Arguments(napi_env environment, napi_callback_info info) : env(environment) {
    size_t count = std::size(values);
    napi_get_cb_info(env, info, &count, values, nullptr, nullptr);
  }

  bool IsGiven(napi_value value) const {
    napi_valuetype type;
    return napi_typeof(env, value, &type) == napi_ok && type != napi_undefined;
  }

  double Number(napi_value value, const std::string& name, double most) const {
    double number;
    if (napi_get_value_double(env, value, &number) != napi_ok || !(number >= 0 && number <= most)) {
      throw std::invalid_argument(name + " must be a number from 0 to " +
                                  std::to_string(uint64_t(most)) + ".");
    }
    return number;
  }

  bool Boolean(napi_value value, const std::string& name) const {
    bool flag;
    if (napi_get_value_bool(env, value, &flag) == napi_ok) return flag;
    throw std::invalid_argument(name + " must be a boolean.");
  }

  napi_env env;
  napi_value values[3];
};

// Takes any integer, since property tests have negative seeds too.
napi_value Reseed(const Arguments& given) {
  int64_t seed;
  if (napi_get_value_int64(given.env, given.values[0], &seed) != napi_ok) {
    throw std::invalid_argument("seed must be a number.");
  }
  Call call("reseed");
  host().chance.Reseed(seed);
  return nullptr;
}

// Returns whether this process has that queue pair.
napi_value Silence(const Arguments& given) {
  const uint32_t number = given.Number(given.values[0], "qpNumber", 0xffffff);
  const bool on = !given.IsGiven(given.values[1]) || given.Boolean(given.values[1], "on");
  std::shared_ptr<Gate> gate;
  {
    Call call("silence");
    if (const QueuePair* qp = FindQueuePair(number)) SetSilenced(*(gate = qp->gate), on);
  }
  napi_value found;
  napi_get_boolean(given.env, gate != nullptr, &found);
  return found;
}

napi_value SetPortSilenced(const Arguments& given) {
  const uint16_t port = given.Number(given.values[0], "port", UINT16_MAX);
  const bool on = given.Boolean(given.values[1], "on");
  Call call("silencePort");
  SilencePort(port, on);
  return nullptr;
}

napi_value ResetControls(const Arguments&) {
  Call call("reset");
  Host& self = host();
  self.settings = InitialSettings();
  self.planned_failures.clear();
  while (!self.silent_ports.empty()) SilencePort(*self.silent_ports.begin(), false);
  for (const auto& [number, qp] : self.queue_pairs) {
    qp->gate->packets_until_silence = 0;
    SetSilenced(*qp->gate, false);
  }
  return nullptr;
}

napi_value SilenceAfter(const Arguments& given) {
  const uint32_t number = given.Number(given.values[0], "qpNumber", 0xffffff);
  const uint32_t packets = given.Number(given.values[1], "packets", UINT32_MAX);
  Call call("silenceAfter");
  const QueuePair* qp = FindQueuePair(number);
  if (qp == nullptr) throw std::invalid_argument("qpNumber must be of this process.");
  qp->gate->packets_until_silence = packets;
  qp->gate->silenced |= packets == 0;
  return nullptr;
}

napi_value Configure(const Arguments& given) {
  const auto option = [&](const char* name) -> napi_value {
    napi_value value;
    if (napi_get_named_property(given.env, given.values[0], name, &value) != napi_ok) {
      throw std::invalid_argument("settings must be an object.");
    }
    return given.IsGiven(value) ? value : nullptr;
  };
  std::optional<bool> delays;
  std::optional<double> scale, rate, flush;
  if (napi_value value = option("delays")) delays = given.Boolean(value, "delays");
  if (napi_value value = option("timeoutScale")) scale = given.Number(value, "timeoutScale", 1000);
  if (napi_value value = option("failureRate")) rate = given.Number(value, "failureRate", 1);
  if (napi_value value = option("flushDelay")) flush = given.Number(value, "flushDelay", 1000);
  const auto number = [&](const char* name, double most) -> std::optional<double> {
    const napi_value value = option(name);
    return value == nullptr ? std::optional<double>() : given.Number(value, name, most);
  };
  const auto latency = number("latency", 1e6), line_rate = number("lineRate", 1e4);
  const auto cost = number("registerCost", 1e6), per_mib = number("registerCostPerMiB", 1e6);
  Call call("configure");
  Settings& settings = host().settings;
  settings.latency = latency.value_or(settings.latency);
  settings.line_rate = line_rate.value_or(settings.line_rate);
  settings.register_cost = cost.value_or(settings.register_cost);
  settings.register_cost_per_mib = per_mib.value_or(settings.register_cost_per_mib);
  settings.delays = delays.value_or(settings.delays);
  settings.timeout_scale = scale.value_or(settings.timeout_scale);
  settings.failure_rate = rate.value_or(settings.failure_rate);
  settings.flush_delay = flush.value_or(settings.flush_delay);
  return nullptr;
}

napi_value FailNext(const Arguments& given) {
  char name[64];
  if (napi_get_value_string_utf8(given.env, given.values[0], name, sizeof name, nullptr) !=
      napi_ok) {
    throw std::invalid_argument("call must be a string.");
  }
  const int error = given.Number(given.values[1], "errno", 4095);
  const uint32_t skip =
      given.IsGiven(given.values[2]) ? given.Number(given.values[2], "skip", UINT32_MAX) : 0;
  Call call("failNext");
  host().planned_failures[name] = {error, skip};
  return nullptr;
}

napi_value ToObject(napi_env env, const std::map<const char*, uint32_t>& numbers) {
  napi_value result, value;
  napi_create_object(env, &result);
  for (const auto& [name, number] : numbers) {
    napi_create_uint32(env, number, &value);
    napi_set_named_property(env, result, name, value);
  }
  return result;
}

napi_value CountObjects(const Arguments& given) {
  std::map<const char*, uint32_t> counts;
  const char* kinds[] = {Context::kKind,
                         Domain::kKind,
                         Region::kKind,
                         Window::kKind,
                         AddressHandle::kKind,
                         CompletionQueue::kKind,
                         CompletionChannel::kKind,
                         QueuePair::kKind,
                         SharedReceiveQueue::kKind,
                         CmId::kKind,
                         EventChannel::kKind};
  {
    Call call("objects");
    for (const auto& [address, object] : host().objects) ++counts[object->kind];
  }
  for (const char* kind : kinds) counts.emplace(kind, 0);
  return ToObject(given.env, counts);
}

napi_value LastRequest(const Arguments& given) {
  std::map<const char*, uint32_t> settings;
  {
    Call call("lastRequest");
    settings = {{"vector", host().last_request.vector}, {"access", host().last_request.access}};
  }
  return ToObject(given.env, settings);
}

napi_value MostSends(const Arguments& given) {
  uint32_t most;
  {
    Call call("mostSends");
    most = host().most_sends;
  }
  napi_value result;
  napi_create_uint32(given.env, most, &result);
  return result;
}

napi_value TakeViolations(const Arguments& given) {
  std::vector<std::string> violations;
  {
    Call call("takeViolations");
    violations.swap(host().violations);
  }
  napi_value result, text;
  napi_create_array(given.env, &result);
  for (uint32_t i = 0; i < violations.size(); ++i) {
    napi_create_string_utf8(given.env, violations[i].c_str(), NAPI_AUTO_LENGTH, &text);
    napi_set_element(given.env, result, i, text);
  }
  return result;
}

template <napi_value (*Control)(const Arguments&)>
void ExportControl(napi_env env, napi_value exports, const char* name) {
  const auto callback = [](napi_env env, napi_callback_info info) -> napi_value {
    try {
      return Control(Arguments(env, info));
    } catch (const std::invalid_argument& error) {
      napi_throw_type_error(env, nullptr, error.what());
      return nullptr;
    }
  };
  napi_value function;
  napi_create_function(env, name, NAPI_AUTO_LENGTH, callback, nullptr, &function);
  napi_set_named_property(env, exports, name, function);
}

}  // namespace

// Not NAPI_MODULE_INIT, which in older Nodes registers at load, even in a program that is not Node.
EXPORT napi_value napi_register_module_v1(napi_env env, napi_value exports) {
  ExportControl<Reseed>(env, exports, "reseed");
  ExportControl<Silence>(env, exports, "silence");
  ExportControl<SilenceAfter>(env, exports, "silenceAfter");
  ExportControl<SetPortSilenced>(env, exports, "silencePort");
  ExportControl<ResetControls>(env, exports, "reset");
  ExportControl<Configure>(env, exports, "configure");
  ExportControl<FailNext>(env, exports, "failNext");
  ExportControl<CountObjects>(env, exports, "objects");
  ExportControl<LastRequest>(env, exports, "lastRequest");
  ExportControl<MostSends>(env, exports, "mostSends");
  ExportControl<TakeViolations>(env, exports, "takeViolations");
  return exports;
}

}  // namespace simulator
