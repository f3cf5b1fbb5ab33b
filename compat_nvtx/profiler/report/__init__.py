"""Pure functions of records. A view makes a document, which text, Markdown or HTML renders. No torch here."""
