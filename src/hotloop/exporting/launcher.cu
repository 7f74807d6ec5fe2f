// Each array that a kernel touches has a mirror, which knows whether the host's copy or the device's is up to date.

typedef long long Word;
enum { DONE, FAILED, OUT_OF_MEMORY };

// The start of the record by which the object file knows an array's memory.
struct Record {
  char* data;
  Word references, unused[2], capacity;
};

struct Mirror {
  char *host, *device;
  Word size;
  bool on_host, on_device;
  // Whether the array is the caller's, and whether the caller keeps it on the device.
  bool is_lent, resides;
};

thread_local std::map<Record*, Mirror> mirrors;
thread_local cudaError_t last_error;
thread_local Word (*release)(Record*);

void require(cudaError_t error) {
  if (error != cudaSuccess) throw error;
}

void copy(void* to, const void* from, Word size) {
  if (size) require(cudaMemcpy(to, from, size, cudaMemcpyDefault));
}

Mirror* find(Word record) {
  auto found = mirrors.find((Record*)record);
  return found == mirrors.end() ? nullptr : &found->second;
}

void to_host(Mirror& mirror) {
  if (!mirror.on_host) copy(mirror.host, mirror.device, mirror.size);
  mirror.on_host = true;
}

// Nothing is copied if a launch is sure to write all `filled` bytes, and those are all there are.
void to_device(Mirror& mirror, Word filled = -1) {
  if (!mirror.device) require(cudaMallocAsync((void**)&mirror.device, mirror.size + 1, 0));
  if (!mirror.on_device && filled != mirror.size) copy(mirror.device, mirror.host, mirror.size);
  mirror.on_device = true;
}

void drop(Record* record, Mirror& mirror) {
  if (mirror.resides) std::free(mirror.host);
  else if (mirror.device) cudaFreeAsync(mirror.device, 0);
  if (!mirror.is_lent) release(record);
}

// A mirror holds a reference to its record, so that no other memory can take the address.
Mirror& adopt(Record* record, Word size) {
  Mirror& mirror = mirrors[record] = Mirror{record->data, nullptr, size, true, false, false, false};
  record->references += record->references > 0;
  return mirror;
}

// The words are a record, the bytes before its first element, all its bytes, and whether it is a result.
void lend(const Word* words) {
  Record* record = (Record*)words[0];
  cudaPointerAttributes place = {};
  if (words[2]) require(cudaPointerGetAttributes(&place, record->data));
  Mirror& mirror = mirrors[record] = Mirror{record->data - words[1], nullptr, words[2], true, false, true, false};
  if (place.type == cudaMemoryTypeDevice || place.type == cudaMemoryTypeManaged) {
    // Its pages cost nothing unless the host comes to use them.
    char* shadow = (char*)std::malloc(mirror.size);
    if (!shadow) throw std::bad_alloc();
    mirror = Mirror{shadow, record->data, mirror.size, words[3] != 0, !words[3], true, true};
    record->data = shadow;
  }
}

// The words are a record and its bytes. This is also when the memories that only a mirror holds are let go.
void fresh(const Word* words) {
  for (auto each = mirrors.begin(); each != mirrors.end();) {
    bool is_dead = each->first->references == 1;
    if (is_dead) drop(each->first, each->second);
    each = is_dead ? mirrors.erase(each) : std::next(each);
  }
  Mirror* mirror = find(words[0]);
  (mirror ? *mirror : adopt((Record*)words[0], words[1])).on_device = true;
}

// The words are the records that the host is about to use.
void fetch(const char* uses, const Word* words) {
  for (int k = 0; uses[k]; k++)
    if (Mirror* mirror = find(words[k])) {
      to_host(*mirror);
      mirror->on_device &= uses[k] == 'r';
    }
}

// The words are a record, and the place of an element that the host is about to read, or has just written.
void touch(bool wrote, Word size, const Word* words) {
  Mirror* mirror = find(words[0]);
  if (!mirror) return;
  Word place = ((Record*)words[0])->data + words[1] - mirror->host;
  if (!wrote && !mirror->on_host) copy(mirror->host + place, mirror->device + place, size);
  if (wrote && mirror->device && mirror->on_device) copy(mirror->device + place, mirror->host + place, size);
  else if (wrote) mirror->on_device = false;
}

// The words are the groups, a record for each use, the bytes of each that are sure to be written, and `count` more.
template <class Kernel> void launch(Kernel* kernel, int threads, const char* uses, int count, const Word* words) {
  int arrays = (int)std::strlen(uses);
  const Word *records = words + 1, *filled = records + arrays;
  std::vector<Word> values(filled + arrays, filled + arrays + count);
  std::vector<void*> parameters;
  for (int k = 0; k < arrays; k++) {
    Record* record = (Record*)records[k];
    Mirror& mirror = find(records[k]) ? *find(records[k]) : adopt(record, record->capacity);
    mirror.is_lent |= !record->references;
    to_device(mirror, std::count(records, records + arrays, records[k]) == 1 ? filled[k] : -1);
    values.push_back(record->data - mirror.host);
    parameters.push_back(&mirror.device);
  }
  values.push_back(0);
  parameters.push_back(values.data());
  require(cudaLaunchKernel(kernel, dim3((unsigned)words[0]), dim3(threads), parameters.data(), 0, 0));
  for (int k = 0; k < arrays; k++) find(records[k])->on_host &= uses[k] == 'r';
}

// The words are the record of a result, that of the memory which holds it, its place there, and its bytes.
void move(const Word* words) {
  if (words[0] == words[1]) return;
  Mirror *target = find(words[0]), *source = find(words[1]);
  char* from = ((Record*)words[1])->data + words[2];
  if (source && !source->on_host) from = source->device + (from - source->host);
  bool resides = target && target->resides;
  copy(resides ? target->device : ((Record*)words[0])->data, from, words[3]);
  if (resides) target->on_host = false, target->on_device = true;
}

// The words are an address, that of bytes on the host, their number, and where to put whether they differ.
void compare(const Word* words) {
  std::vector<char> found(words[2] + 1);
  copy(found.data(), (void*)words[0], words[2]);
  *(Word*)words[3] = std::memcmp(found.data(), (void*)words[1], words[2]) != 0;
}

// Leave each of the caller's arrays up to date where the caller keeps it.
void finish() {
  struct Cleanup {
    ~Cleanup() {
      for (auto& each : mirrors) drop(each.first, each.second);
      mirrors.clear();
    }
  } cleanup;
  for (auto& each : mirrors)
    if (each.second.is_lent) each.second.resides ? to_device(each.second) : to_host(each.second);
  require(cudaStreamSynchronize(0));
}
