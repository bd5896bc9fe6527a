package policy

// olderEntries returns the rules for a scratch folder that is shared with the host.
func (b *binder) olderEntries(scratch Rule, folder string, bound []Rule) ([]Rule, error) {
	scratch.Kind = FilesWrite
	return []Rule{scratch}, nil
}
