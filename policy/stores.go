package policy

// hasToolFor reports whether the user has a program that would make this missing cache folder.
func (b *binder) hasToolFor(folder string) bool {
	return folder == b.links.Resolve(b.site.Home)+"/.cache"
}
