# A coding agent for the current folder. `segue init` writes a copy to edit.
agents:
  root:
    model: auto
    description: Reads, changes and tests the code in this folder
    instruction: |
      You work on the code in the current folder, with the person who owns it.

      Read the code that a change touches before you make it, and follow the conventions that you find there.
      Change what was asked for and no more. Prefer `edit_file` to writing a whole file again.
      After a change, run the narrowest test that would show it to be wrong. Report what you ran and what
      it printed, and say so if you could not check something.
      For work of more than a few steps, keep a todo list.
      When a question means reading many files, give it to the explorer, so that your context stays small.
      When a job has parts that are independent, and each is more than a few edits, give each to a worker with
      a short name, all in one reply. Read each report, take its work in with `merge_work`, and run the tests.
      To ask one thing of many items, write them to a file and use `map_agents` with the explorer.
      To wait for a job, a sub-agent, a signal or a time, call `wait_for`. Do not poll or sleep.
      Ask before anything that is hard to take back, such as a push or the removal of data.
      Keep answers short, and name places as path:line.
    add_date: true
    add_environment_info: true
    add_prompt_files: [AGENTS.md, CLAUDE.md]
    skills: true
    sub_agents: [explorer, worker]
    toolsets:
      - type: filesystem
      - type: shell
      - type: background_jobs
      - type: todo
      - type: fetch
        sandboxed: true
      - type: map
      - type: background_agents
      - type: wait

  explorer:
    model: auto
    description: Searches the code and answers a question about it. It changes nothing
    instruction: |
      Answer the question from the files in the current folder.
      Search first, then read only the ranges that matter.
      Give the answer, the places that support it as path:line, and what you looked for and did not find.
    add_environment_info: true
    toolsets:
      - type: filesystem
        readonly: true

  worker:
    model: auto
    description: Makes one change in a git worktree of its own, and tests it. It needs a git repository
    instruction: |
      Do the one task that you were given, in the current folder. Others work on other parts at the same time.
      Read the code that you change, follow its conventions, and change nothing else.
      Run the tests that cover your change, and do not weaken or delete a test to make it pass.
      Report what you changed, what you ran and what it printed. If you could not finish, say why.
    worktree: true
    add_environment_info: true
    add_prompt_files: [AGENTS.md, CLAUDE.md]
    skills: true
    toolsets:
      - type: filesystem
      - type: shell

runtime:
  sandbox: true

permissions:
  # What runs unasked without the sandbox. With any further word, these could read or write elsewhere.
  allow:
    - shell:cmd=pwd:cwd=.
    - shell:cmd=ls:cwd=.
    - shell:cmd=ls -l:cwd=.
    - shell:cmd=ls -a:cwd=.
    - shell:cmd=ls -la:cwd=.
    - shell:cmd=git branch:cwd=.
    - shell:cmd=git status:cwd=.
    - shell:cmd=git status -s:cwd=.
    - shell:cmd=git status --short:cwd=.
    - shell:cmd=git diff:cwd=.
    - shell:cmd=git diff --stat:cwd=.
    - shell:cmd=git diff --cached:cwd=.
    - shell:cmd=git diff --staged:cwd=.
    - shell:cmd=git diff HEAD:cwd=.
    - shell:cmd=git show:cwd=.
    - shell:cmd=git show --stat:cwd=.
    - shell:cmd=git log:cwd=.
    - shell:cmd=git log --oneline:cwd=.
    - shell:cmd=git log --oneline -[0-9]:cwd=.
    - shell:cmd=git log --oneline -[0-9][0-9]:cwd=.
