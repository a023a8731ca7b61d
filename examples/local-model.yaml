# An assistant on a model that runs on your own machine, with no key.
#
#   llama-server -m MODEL.gguf -c 16384 --jinja --port 8080
#   segue run examples/local-model.yaml "What does this project do?"
#
# With Ollama:
#
#   OLLAMA_CONTEXT_LENGTH=16384 ollama serve
#   segue run examples/local-model.yaml "What does this project do?" --model ollama

models:
  local:
    provider: llama.cpp
    model: local # llama-server answers with the model that it loaded, whatever the name.
    base_url: http://127.0.0.1:8080/v1
    max_tokens: 2048
    provider_opts: {context_size: 16384} # The same as the server's -c.
    cost: {input: 0, output: 0}
  ollama:
    provider: ollama
    model: qwen3:8b
    max_tokens: 2048
    # Ollama cuts a long prompt without saying so. This must not be more than the server's own setting.
    provider_opts: {context_size: 16384}
    cost: {input: 0, output: 0}

agents:
  root:
    model: local
    description: Answers questions about the files in a directory, and makes small edits.
    instruction: |
      You help with the files in the working directory. Search first, then read only the lines you need.
      Make one tool call at a time. Answer briefly, and name the files that your answer rests on.
    # A small window fills in a few steps: cap each result, clear old ones and compact early.
    max_tool_result_tokens: 2000
    max_old_tool_call_tokens: 5000
    compaction_threshold: 0.75
    # Small models get stuck repeating themselves.
    max_consecutive_tool_calls: 3
    max_iterations: 40
    toolsets:
      # Every tool's definition takes room in every request, so offer few.
      - type: filesystem
        tools: [list_directory, search_files_content, read_file, edit_file]
