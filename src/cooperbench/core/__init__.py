"""What every package needs: errors, files, git, text, tasks, redaction, YAML and plug-ins."""
