"""What people run beside the compiler: the rule checker, explanations, and the command."""
