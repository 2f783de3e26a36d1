"""Java, JavaScript and C++: each compiles a program with its tests, and all are judged alike."""
