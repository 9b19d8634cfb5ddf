"""Networks. They know nothing of budgets, ranks or files."""
