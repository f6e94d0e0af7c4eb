package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// What perf samples. A veth does all of a packet's work in its sender's system call.
var (
	thisProcess  = []string{"-F", "10000", "--no-inherit", "-p", strconv.Itoa(os.Getpid())}
	wholeMachine = []string{"-F", "500", "-a"}
)

// profile runs perf while work runs.
func profile(t lab.T, name string, scope []string, work func()) {
	file := filepath.Join(*profileDir, strings.NewReplacer(", ", "-", " ", "-").Replace(name))
	// With no input, cat ends, and perf with it.
	perf := exec.Command("perf", slices.Concat([]string{"record", "-q", "-g", "-o", file}, scope, []string{"--", "cat"})...)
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
