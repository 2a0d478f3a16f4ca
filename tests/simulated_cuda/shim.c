/* Stands in for at::accelerator::getAccelerator(bool checked) -> optional<DeviceType>.
   Autograd matches streams by the unchecked call, which must say CUDA (1), and asks for hooks by the checked one,
   which must say PrivateUse1 (20). The high byte is the optional's "has a value". */
unsigned short _ZN2at11accelerator14getAcceleratorEb(char checked) { return checked ? 0x0114 : 0x0101; }
