"""The sandbox, which confines a session's commands and file tools to its working directory."""
