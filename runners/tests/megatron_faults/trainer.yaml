extends: megatron-core
command: ["{python}", "{here}/faults.py"]
keys:
  fault: {type: string, default: none}
  module: {type: string, default: none, help: "for in_module: a layer's number, and a name within it"}
  direction: {type: enum, values: [forward, backward], default: forward}
