# For Kbuild: make -C HEADERS M=$PWD modules. Load the result only in the lab's guest.
obj-m := ibloop.o
ibloop-y := admin.o connected.o datagram.o device.o port.o queue.o transfer.o
