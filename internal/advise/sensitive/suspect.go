package sensitive

import (
	"slices"
	"strings"
)

// These only withhold advice, where a false alarm costs nothing. So they take in more than the
// rest of this package does.

// suspectNames match one component of a path, in lower case.
var suspectNames = []string{
	".azure", ".kube", ".docker", "gcloud", "keyrings", ".pki", ".terraform.d", ".npmrc", ".my.cnf", "oauth_creds.json", ".claude.json",
	"*credential*", "secret", "secret.*", "secrets", "secrets.*", ".secrets", "*.token", "*-token", "*_token", "*.pem",
}

// SuspectFile reports whether any part of a path has the name of a credential.
func SuspectFile(name string) bool {
	patterns := slices.Concat(folderNames, fileNames, suspectNames)
	return slices.ContainsFunc(strings.Split(strings.ToLower(name), "/"), func(part string) bool { return matchesAny(patterns, part) })
}
