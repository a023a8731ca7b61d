models:
  scripted:
    provider: demo
    model: shop
    max_tokens: 1024
    provider_opts: {context_size: 16000}
    cost: {input: 0, output: 0}

agents:
  root:
    model: scripted
    description: Looks after a teapot shop
    instruction: Change as little as you can.
    toolsets: [{type: filesystem, tools: [read_file, edit_file]}, {type: user_prompt}, {type: wait}]
