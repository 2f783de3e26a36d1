class Shape {
 public:
  // Measures the area of the shape.
  double area() const { return width * height; }

  // Moves the shape under its lock.
  void move(int step) LOCKS(mutex) { left += step; }
};

// Compares the areas of two shapes.
template <class T> bool operator<(const T& one, const T& other) { return one.area() < other.area(); }

// Doubles a length.
auto twice = [](int length) { return 2 * length; };
