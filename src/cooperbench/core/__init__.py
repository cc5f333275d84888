"""What every package needs: errors, files, git, redaction, YAML, syntax trees and plug-ins."""
