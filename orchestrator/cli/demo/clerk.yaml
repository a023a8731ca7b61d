models:
  scripted:
    provider: demo
    model: clerk
    max_tokens: 1024
    provider_opts: {context_size: 16000}
    cost: {input: 0, output: 0}

agents:
  root:
    model: scripted
    description: Writes a settings file
    instruction: Read what you need, then write the file.
    toolsets: [{type: filesystem, tools: [read_file, write_file]}]
    max_old_tool_call_tokens: 2000
