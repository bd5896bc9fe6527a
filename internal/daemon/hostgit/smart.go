package hostgit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
)

// git inside speaks as over ssh, on one stream. Here that is cut into the requests of gitprotocol-http(5), whose
// addresses are all made from the remote's.

const (
	flushPacket = "0000"
	// maxSection bounds a request to fetch, and the commands of a push.
	maxSection = 64 << 20
)

var errNotPackets = errors.New("what came is not git's protocol")

// readSection reads packets up to and including a flush.
func readSection(in *bufio.Reader) (raw []byte, lines []string, _ error) {
	for len(raw) < maxSection {
		packet := make([]byte, len(flushPacket))
		if _, err := io.ReadFull(in, packet); err != nil {
			return nil, nil, err
		}
		size, err := strconv.ParseUint(string(packet), 16, 16)
		if err != nil {
			return nil, nil, errNotPackets
		}
		line := make([]byte, max(int(size)-len(packet), 0))
		if _, err := io.ReadFull(in, line); err != nil {
			return nil, nil, errNotPackets
		}
		raw = append(append(raw, packet...), line...)
		if size == 0 {
			return raw, lines, nil
		}
		lines = append(lines, string(line))
	}
	return nil, nil, fmt.Errorf("a request is larger than %d MiB", maxSection>>20)
}

func (e *errand) connectByHTTP(address string) error {
	w, err := e.newWeb(address)
	if err != nil {
		return err
	}
	header := map[string]string{"Content-Type": "application/x-" + e.service() + "-request"}
	header["Accept"] = "application/x-" + e.service() + "-result"
	fetches := e.service() == "git-upload-pack"
	if fetches { // in which each request stands by itself
		header["Git-Protocol"] = "version=2"
	}
	root, err := w.advertise(header["Git-Protocol"])
	if err != nil {
		return err
	}
	for more := true; more; more = fetches {
		body, err := e.nextRequest(fetches)
		if body == nil {
			return err
		}
		answer, err := w.do(request{method: http.MethodPost, url: root + "/" + e.service(), header: header, body: body})
		if err != nil {
			return err
		}
		_, err = io.Copy(os.Stdout, answer.Body)
		if err := errors.Join(err, answer.Body.Close()); err != nil {
			return err
		}
	}
	return nil
}

// advertise passes on what the server says first, and returns the repository's address after any redirect.
func (w *web) advertise(protocol string) (root string, _ error) {
	const refs = "/info/refs"
	header := map[string]string{}
	if protocol != "" {
		header["Git-Protocol"] = protocol
	}
	address := w.base.String() + refs + "?service=" + w.service()
	answer, err := w.do(request{method: http.MethodGet, url: address, header: header})
	if err != nil {
		return "", err
	}
	defer answer.Body.Close()
	moved := *answer.Request.URL
	if !w.isOwn(&moved) {
		return "", fmt.Errorf("the repository has moved to %s; change the remote's address outside", moved.Host)
	}
	in := bufio.NewReader(answer.Body)
	raw, lines, err := readSection(in)
	if err == nil && len(lines) == 1 && strings.HasPrefix(lines[0], "# service=") {
		raw, lines, err = readSection(in)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("%s is no server of git's smart protocol: %w", moved.Host, err)
	case protocol != "" && (len(lines) == 0 || strings.TrimSpace(lines[0]) != "version 2"):
		return "", fmt.Errorf("%s does not speak version 2 of git's protocol; fetch over ssh, or outside", moved.Host)
	}
	moved.RawQuery = ""
	_, err = os.Stdout.Write(raw)
	return strings.TrimSuffix(moved.String(), refs), err
}

// nextRequest returns nil if git has no more to ask. A push ends with its pack, if it has one, and so with the stream.
func (e *errand) nextRequest(fetches bool) (io.Reader, error) {
	raw, lines, err := readSection(e.in)
	switch {
	case errors.Is(err, io.EOF), err == nil && len(lines) == 0:
		return nil, nil
	case err != nil:
		return nil, err
	case fetches:
		return bytes.NewReader(raw), nil
	}
	hasPack, hasOptions := false, false
	for _, line := range lines {
		command, capabilities, _ := strings.Cut(line, "\x00")
		fields := strings.Fields(command)
		hasPack = hasPack || len(fields) == 3 && strings.Trim(fields[1], "0") != "" && len(fields[0]) == len(fields[1])
		hasOptions = hasOptions || strings.Contains(capabilities+" ", " push-options ")
	}
	if hasPack {
		return io.MultiReader(bytes.NewReader(raw), e.in), nil
	}
	if hasOptions {
		options, _, err := readSection(e.in)
		return bytes.NewReader(append(raw, options...)), err
	}
	return bytes.NewReader(raw), nil
}
