package logins

import (
	"slices"
	"strings"

	"github.com/agentd/agentd/internal/text/settings"
)

var indexKeys = []string{"index-url", "extra-index-url", "find-links"}

// python is for pip and uv.
func (f *finder) python() {
	for _, variable := range indexVariables {
		f.addIndexes(f.Env[variable], "")
	}
	for _, in := range slices.Concat(f.files[settings.Pip], f.files[settings.UV]) {
		for _, e := range in.entries {
			key := strings.ReplaceAll(strings.ToLower(strings.Join(e.Key, " ")), "_", "-")
			switch {
			case e.Key[0] == "index" && nameOf(e) == "url":
				prefix := "UV_INDEX_" + variablePart(in.beside(e, "name"))
				value := Basic(f.Env[prefix+"_USERNAME"], f.Env[prefix+"_PASSWORD"])
				f.add(Login{URL: aroundIndex(e.Value), Value: value, NamedIn: in.path})
				f.addIndexes(e.Value, in.path)
			case slices.ContainsFunc(strings.Fields(key), func(k string) bool { return slices.Contains(indexKeys, k) }):
				f.addIndexes(e.Value, in.path)
			case nameOf(e) == "cert":
				f.trustFile(e.Value)
			}
		}
	}
}

func (f *finder) addIndexes(list, namedIn string) {
	for address := range strings.FieldsSeq(list) {
		f.addAddress(aroundIndex(address), namedIn)
	}
}

// aroundIndex returns the folder that holds an index such as /team/simple, since its files lie beside it.
func aroundIndex(address string) string {
	for _, name := range []string{"/simple", "/+simple"} {
		if around, found := strings.CutSuffix(strings.TrimRight(address, "/"), name); found {
			return around + "/"
		}
	}
	return address
}

// variablePart spells a registry's name as in a variable's.
func variablePart(name string) string {
	return strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
}
