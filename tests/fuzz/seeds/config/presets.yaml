x-flags: &flags [-fa, "on"]
loading: {groups: {g: {max_models: 2}}}
models:
  - name: m
    launch: {args: [llama-server -m m.gguf -c 0, *flags], group: g}
    presets: {"m:a": {set: {a: [.5, ~, {b: true}]}, cap: {max_tokens: 9}}}
  - {folder: models}
