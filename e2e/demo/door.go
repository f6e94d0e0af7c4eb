package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// The lab has no link to the machine. So that the user's kubectl can reach it, a loopback socket
// is opened before the lab's namespaces are made, and is inherited into them.
const doorVar = "LB_DEMO_DOOR"

func openDoor() error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	fd, err := unix.Dup(int(file.Fd())) // Unlike Go's own descriptors, this one survives exec.
	if err != nil {
		return err
	}
	return os.Setenv(doorVar, strconv.Itoa(fd))
}

// serveDoor joins the inherited socket to the API server, and returns a kubeconfig that leads to it.
func (d demo) serveDoor() (path string, err error) {
	fd, err := strconv.Atoi(os.Getenv(doorVar))
	if err != nil {
		return "", err
	}
	listener, err := net.FileListener(os.NewFile(uintptr(fd), "door"))
	if err != nil {
		return "", err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go d.relay(conn)
		}
	}()

	kubeconfig, err := os.ReadFile(d.Kubeconfig("admin"))
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp("", "lb-controller-demo-*.kubeconfig")
	if err != nil {
		return "", err
	}
	defer file.Close()
	if user, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		if err := file.Chown(user, -1); err != nil {
			return "", err
		}
	}
	_, err = file.Write(bytes.ReplaceAll(kubeconfig, []byte(lab.APIAddress), []byte(listener.Addr().String())))
	return file.Name(), err
}

func (d demo) relay(outside net.Conn) {
	defer outside.Close()
	inside, err := d.Control.DialContext(context.Background(), "tcp", lab.APIAddress)
	if err != nil {
		return
	}
	go func() {
		defer inside.Close()
		_, _ = io.Copy(inside, outside) // Either side may hang up.
	}()
	_, _ = io.Copy(outside, inside)
}
