/* Stands in for NVIDIA's libnvidia-ml.so.1, under the real nvidia-ml-py: two idle, linked cards.
   The first is a hot Turing, and the second an Ampere with the slice MIG-3. FAKE_NVML_EXCLUSIVE holds the numbers,
   from 0, of those that are in exclusive-process mode. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char name[32]; } Pci;
typedef unsigned long long Large;

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "580.65"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetName(long card, char *text, unsigned size) { sprintf(text, "Card %ld", card); return 0; }
int nvmlDeviceGetUUID(long card, char *text, unsigned size) { sprintf(text, "GPU-%ld", card); return 0; }
int nvmlDeviceGetMemoryInfo(long card, Large *memory) { memory[0] = 16ULL << 30; memory[2] = 1 << 29; return 0; }
int nvmlDeviceGetPciInfo_v3(long card, Pci *pci) { pci->bus = card; return 0; }
int nvmlDeviceGetNvLinkState(long card, unsigned link, unsigned *active) { *active = 1; return link < 2 ? 0 : 2; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(long card, unsigned link, Pci *pci) { pci->bus = 3 - card; return 0; }
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { rates[0] = 0; return 0; }
int nvmlDeviceGetClockInfo(long card, unsigned kind, unsigned *mhz) { *mhz = kind == 1 ? 1410 : 1; return 0; }
int nvmlDeviceGetTemperature(long card, unsigned sensor, unsigned *celsius) { *celsius = card == 1 ? 91 : 40; return 0; }
int nvmlDeviceGetPowerUsage(long card, unsigned *milliwatts) { *milliwatts = 61500; return 0; }
int nvmlDeviceGetTotalEnergyConsumption(long card, Large *millijoules) { *millijoules = 5000 * card; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long card, Large *reasons) { *reasons = card == 1 ? 0x21 : 0x1; return 0; }
int nvmlDeviceGetHandleByUUID(const char *uuid, long *card) { *card = 3; return strcmp(uuid, "MIG-3") ? 6 : 0; }
int nvmlDeviceGetCudaComputeCapability(long card, int *major, int *minor) { *major = card == 1 ? 7 : 8; *minor = 5; return 0; }
int nvmlDeviceGetComputeMode(long card, unsigned *mode) {
    const char *numbers = getenv("FAKE_NVML_EXCLUSIVE");
    *mode = numbers && strchr(numbers, '0' + card - 1) ? 3 : 0;
    return 0;
}
