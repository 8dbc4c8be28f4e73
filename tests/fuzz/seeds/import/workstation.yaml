globalTTL: 600
apiKeys: ["${env.KEY}"]
macros:
  server: /opt/llama-server --port ${PORT} -ngl 99
  tuned: ${server} --chat-template-kwargs '{"a":"b"}'
  warm: 0.7
models:
  chat: &chat
    cmd: |
      # a comment
      ${tuned} -m "/models/${MODEL_ID}.gguf" -c 8192 -np 2 \
      --api-key k
    env: [LLAMA_ARG_JINJA=1, A=b]
    filters:
      stripParams: top_k, a.b
      setParams: {temperature: "${warm}", "max_tokens?": 9}
      setParamsByID: {"${MODEL_ID}:fast": {a: {c: false}}}
  other: {<<: *chat, ttl: 0, aliases: [x], name: Other}
  box: {cmd: docker run -p 81:80 image, proxy: "http://localhost:81", cmdStop: "kill ${PID}"}
matrix: {vars: {c: chat}, sets: {one: "(c | other)", two: +one & box}}
groups: {g: {swap: false, persistent: true, members: [box]}}
hooks: {on_startup: {preload: [x]}}
selectors: {best: {strategy: warm, targets: ["chat:fast", box]}}
peers: {far: {proxy: "https://far.example", apiKey: k, models: [m]}}
