package text

import (
	"errors"
	"strings"
)

// remedyError is an error with advice on how to put it right.
type remedyError struct {
	error
	remedy string
}

func (e remedyError) Error() string { return e.error.Error() + "; " + e.remedy }
func (e remedyError) Unwrap() error { return e.error }

// WithRemedy adds to err what a person can do about it. The result reads "problem; remedy".
func WithRemedy(err error, remedy string) error { return remedyError{err, remedy} }

// SplitRemedy returns the text of err without its remedy, and the remedy if [WithRemedy] gave it one.
func SplitRemedy(err error) (problem, remedy string) {
	e, ok := errors.AsType[remedyError](err)
	if !ok {
		return err.Error(), ""
	}
	return strings.Replace(err.Error(), e.Error(), e.error.Error(), 1), e.remedy
}
