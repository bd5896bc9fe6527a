package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	bigFiles   = 200_000
	smallFiles = 20_000
	unpackTree = "tar xf tree.tar"
)

// writeArchive writes tree.tar: files of 1 KB, 50 to a folder.
func (b *bench) writeArchive(files int) error {
	f, err := os.Create(filepath.Join(b.Workspace, "tree.tar"))
	if err != nil {
		return err
	}
	archive, content := tar.NewWriter(f), []byte(strings.Repeat("some source code\n", 60))
	for i := 0; i < files && err == nil; i++ {
		name := fmt.Sprintf("tree/group-%d/package-%d/file-%d.js", i/5000, i/50, i%50)
		header := tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Unix(1e9, 0)}
		err = archive.WriteHeader(&header)
		if err == nil {
			_, err = archive.Write(content)
		}
	}
	return errors.Join(err, archive.Close(), f.Close())
}

func (s *suite) makeBigTree() (string, error) {
	b, err := s.newBench() // it ends with the rig
	if err != nil {
		return "", err
	} else if err := b.writeArchive(bigFiles); err != nil {
		return "", err
	}
	return b.Workspace, b.sh(unpackTree + `; rm tree.tar
echo needle >tree/needle.js; echo .env >.gitignore; touch .env; touch -d @1000000000 tree/needle.js .gitignore
git init -q; git add .; git -c user.name=dev -c user.email=dev@ok.test -c maintenance.auto=false commit -qm tree
sync`)
}

// inBigTree times a command in the big tree, after one run that fills the caches.
func inBigTree(row string, args ...string) func(*bench) error {
	return func(b *bench) (err error) {
		if b.Workspace, err = b.bigTree(); err != nil {
			return err
		}
		_, err = b.timed(args...)()
		return errors.Join(err, b.compare(row, sides, rules{}, b.timed, args...))
	}
}
