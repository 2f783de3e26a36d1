"""How a record is read as a task. Each published form has a module, and `reader` picks one."""
