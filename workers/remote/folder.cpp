#include <sys/stat.h>

#include "base/random_hex.hpp"
#include "base/scope_exit.hpp"
#include "workers/remote/objects.hpp"
#include "workers/snapshots/blocks.hpp"
#include "workers/snapshots/files.hpp"

// Objects as files, in a folder that several machines mount.
namespace warmline::workers::remote {
namespace {

namespace fs = std::filesystem;

class Folder final : public Objects {
 public:
  explicit Folder(fs::path root) : root_(std::move(root)) {}

  void put(const std::string& name, std::string_view bytes, const Flag& /*abandoned*/) override {
    const fs::path draft = root_ / (name + "." + random_hex(8));
    const ScopeExit removal([&] { ::unlink(draft.c_str()); });
    translating_errors([&] {
      const Descriptor file = create(draft);
      write_at(file, 0, bytes);
      if (::fsync(file.get()) != 0) throw_errno("cannot write " + draft.string());
      fs::rename(draft, root_ / name);
    });
  }

  std::optional<std::string> get(const std::string& name, Range range, const Flag& /*abandoned*/) override {
    std::optional<std::string> bytes;
    translating_errors([&] {
      const Descriptor file(::open((root_ / name).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
      if (!file && errno == ENOENT) return;
      struct stat status{};
      if (!file || ::fstat(file.get(), &status) != 0) throw_errno("cannot read " + (root_ / name).string());
      const auto size = static_cast<std::uint64_t>(status.st_size);
      read_at(file, range.offset, bytes.emplace(std::min(range.size, size - std::min(size, range.offset)), '\0'));
    });
    return bytes;
  }

  Page list(const std::string& folder, const std::string& /*page*/, const Flag& abandoned) override {
    Page page;
    translating_errors([&] {
      for (std::vector<std::string> left{folder}; !left.empty() && !abandoned;) {
        const std::string inside = std::move(left.back());
        left.pop_back();
        std::error_code error;
        for (fs::directory_iterator it(root_ / inside, error); !error && it != fs::directory_iterator();
             it.increment(error)) {
          struct stat status{};
          if (::lstat(it->path().c_str(), &status) != 0 && errno != ENOENT) throw_errno("cannot list " + inside);
          const std::string name = inside + it->path().filename().string();
          if (S_ISDIR(status.st_mode)) left.push_back(name + "/");
          if (S_ISREG(status.st_mode))
            page.objects.push_back({name, static_cast<std::uint64_t>(status.st_size), Seconds(status.st_mtime)});
        }
        if (error && error != std::errc::no_such_file_or_directory)
          throw std::system_error(error, "cannot list " + inside);
      }
    });
    return page;
  }

  void erase(const std::string& name, const Flag& /*abandoned*/) override {
    translating_errors([&] {
      fs::remove(root_ / name);
      for (fs::path above = fs::path(name).parent_path(); !above.empty() && ::rmdir((root_ / above).c_str()) == 0;)
        above = above.parent_path();
    });
  }

 private:
  // The root is never made. It may be on a share that is not mounted, and files would then stay on this machine.
  void translating_errors(const std::function<void()>& work) const {
    if (std::error_code error; !fs::is_directory(root_, error))
      throw Failure(Failure::Kind::refused, "there is no folder " + root_.string());
    try {
      work();
    } catch (const std::system_error& error) {
      // Another host has removed a folder that was empty.
      const bool may_pass = error.code() == std::errc::no_such_file_or_directory;
      throw Failure(may_pass ? Failure::Kind::busy : Failure::Kind::refused, error.what());
    } catch (const std::runtime_error& error) {
      throw Failure(Failure::Kind::refused, error.what());
    }
  }

  static Descriptor create(const fs::path& file) {
    fs::create_directories(file.parent_path());
    return open_plain(file, O_WRONLY | O_CREAT | O_EXCL);
  }

  fs::path root_;
};

}  // namespace

std::shared_ptr<Objects> objects_in_folder(fs::path folder) { return std::make_shared<Folder>(std::move(folder)); }

}  // namespace warmline::workers::remote
