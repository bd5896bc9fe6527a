package audit

// Decode reads one line.
//
// Deprecated: use Unmarshal.
func Decode(text string, e *Event) (rest string, ok bool) {
	read, err := Unmarshal([]byte(text))
	*e = *read
	return "", err == nil
}
