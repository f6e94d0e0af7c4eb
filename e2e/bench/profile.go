package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// profile has perf sample this process while work runs. A veth does all of a packet's work in its sender's system call.
func profile(t lab.T, name string, work func()) {
	file := filepath.Join(*profileDir, strings.NewReplacer(", ", "-", " ", "-").Replace(name))
	// With no input, cat ends, and perf with it.
	perf := exec.Command("perf", "record", "-q", "-g", "-F", "10000", "--no-inherit", "-o", file, "-p", strconv.Itoa(os.Getpid()), "--", "cat")
	input, err := perf.StdinPipe()
	must(t, err)
	output, err := perf.StdoutPipe()
	must(t, err)
	must(t, perf.Start())
	_, err = input.Write([]byte("\n"))
	must(t, err)
	_, err = bufio.NewReader(output).ReadByte()
	must(t, err)
	work()
	must(t, input.Close())
	must(t, perf.Wait())
}
