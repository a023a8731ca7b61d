models:
  scripted:
    provider: scripted
    model: scripted-demo
    base_url: ${env.SEGUE_DEMO_URL}
    max_tokens: 1024
    provider_opts: {context_size: 16000}
    cost: {input: 0, output: 0}

agents:
  root:
    model: scripted
    description: Explains a code base
    instruction: You are the guide. Delegate long reading.
    toolsets: [{type: filesystem, tools: [list_directory]}]
    sub_agents: [reader]
  reader:
    model: scripted
    description: Reads files and reports on them
    instruction: You are the reader. Report briefly.
    toolsets: [{type: filesystem, tools: [read_file]}]
    # The demo compacts this agent itself, while it works.
    session_compaction: false
