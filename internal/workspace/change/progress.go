package change

// Progress is told how far long work has come. total is 0 if it is not known.
type Progress func(doing string, done, total int)

// Quiet is the progress that nobody watches.
func Quiet(string, int, int) {}
