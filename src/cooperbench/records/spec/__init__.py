"""What the user asks for, as typed, frozen values. Flags, keywords and study files all end here."""
