"""What a piece of code defines and uses, statement by statement, and where prose interrupts it."""
