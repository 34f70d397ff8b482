dtopt_stand_in(machine
  Call.cpp Communicator.cpp Device.cpp Exchange.cpp Gemm.cpp Group.cpp
  Mailbox.cpp Memory.cpp Numbers.cpp Races.cpp Stream.cpp Transfer.cpp
  LINK PkgConfig::OpenBLAS)
dtopt_unity_build(dtopt-stand-in-machine)
