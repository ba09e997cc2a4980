// Command gorunner is the entry point of the imitated Kubernetes images. It becomes the program that its arguments name.
package main

import (
	"log"
	"os"
	"os/exec"
	"syscall"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("no program to run")
	}
	program, err := exec.LookPath(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(syscall.Exec(program, os.Args[1:], os.Environ()))
}
