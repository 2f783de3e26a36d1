// Turns a shape on its side.
inline void turn(Shape& shape) { swap(shape.width, shape.height); }
