# A lead that plans, coders that each work in a git worktree of their own, and a reviewer that only reads.
#
#   export ANTHROPIC_API_KEY=...
#   segue run examples/coding-team.yaml "Add a --dry-run flag to the import command" --cwd ~/my-project
#
# Add `--model coder=claude-code` to give the coding to Claude Code.

models:
  strong:
    provider: anthropic
    model: claude-sonnet-5-5
    max_tokens: 16000
    # Summaries are long to read and easy to write, so they go to a cheaper model.
    compaction_model: anthropic/claude-haiku-5-5

# One cap for the lead, its children and their summaries. At the cap the work pauses; nothing is lost.
budget:
  max_tokens: 20_000_000

# What is not listed here waits for your approval, except reading inside the project.
# `deny` holds under --yolo too. These rules are not a sandbox: tests run whatever the coder wrote.
permissions:
  allow:
    - "write_file:path=./*"
    - "edit_file:path=./*"
    - "create_directory:path=./*"
    - "shell:cmd=git status*"
    - "shell:cmd=git diff"
    - "shell:cmd=pytest*" # Put your own test command here.
  deny:
    - "shell:cmd=git push*"
    - "shell:cmd=git reset --hard*"
    - "shell:cmd=sudo *"
    - "read_file:path=*.env"
    - "write_file:path=.git/*"
    - "edit_file:path=.git/*"

agents:
  root:
    model: strong
    description: Plans a change, hands out the parts and puts them together.
    instruction: |
      You lead a change to the repository in your working directory.

      1. Read enough to know which files the change touches. Ask the user only about what the code cannot
         tell you.
      2. Write the plan as todos. Cut it into parts that touch different files.
      3. Give each part to a coder, all in one reply so that they run at once. A coder sees nothing of this
         conversation: give it the paths, the behaviour you want and the command that tests it.
      4. Each coder returns a diff. Read it, take it in with merge_work, and run the tests.
      5. Send the reviewer the goal and the diff. Fix each finding, or say why it is wrong.

      Finish with what changed, what you ran, and what is left. Do not commit unless you are asked to.
    add_environment_info: true
    add_prompt_files: [AGENTS.md]
    sub_agents: [coder, reviewer]
    toolsets:
      - type: filesystem
      - type: shell
      - type: todo
    commands:
      fix:
        description: Reproduce a bug, then fix it
        instruction: "First write a test that fails because of this bug, then make it pass: $ARGUMENTS"
      review: Have the uncommitted changes reviewed. Report the findings and change nothing.

  coder:
    model: strong
    description: Makes one well-defined change with its tests, and returns the diff.
    instruction: |
      Make the change that you were given and nothing else, in the style of the code around it.
      Add a test that fails without your change. Never weaken a test to make it pass.
      Reply with the test command, its result, and any assumption that you had to make.
    worktree: true
    add_prompt_files: [AGENTS.md]
    max_iterations: 100
    max_tool_result_tokens: 8000
    toolsets:
      - type: filesystem
      - type: shell

  reviewer:
    model: strong
    description: Reads a diff in its context and reports what would break. Cannot change anything.
    instruction: |
      Look for inputs on which this change gives a wrong result, and for callers that it breaks.
      Read the surrounding code before you report. For each finding give the file, the line and a failing
      case, worst first. Leave out matters of taste. If you find nothing, say so.
    toolsets:
      - type: filesystem
        tools: [read_file, read_multiple_files, list_directory, search_files_content]
