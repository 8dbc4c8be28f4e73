#include "config/public_address.hpp"

#include <gtest/gtest.h>

namespace warmline::config {
namespace {

TEST(PublicAddress, IsNoneOfAnInnerNetworkInAnyOfItsForms) {
  for (const char* inner : {"0.0.0.0",
                            "10.255.0.1",
                            "100.127.255.255",
                            "127.9.9.9",
                            "169.254.0.1",
                            "172.31.0.1",
                            "192.168.0.1",
                            "198.19.0.1",
                            "224.0.0.1",
                            "255.255.255.255",
                            "::",
                            "::1",
                            "::10.0.0.1",
                            "::ffff:127.0.0.1",
                            "64:ff9b::10.0.0.1",
                            "64:ff9b:1::1",
                            "2002:c0a8:1::1",
                            "2001::1",
                            "fd00::1",
                            "fe80::1",
                            "fe80::1%lo",
                            "ff02::1",
                            "example.com",
                            ""})
    EXPECT_FALSE(is_public_address(inner)) << inner;
  for (const char* outer : {"9.255.255.255", "11.0.0.0", "100.128.0.0", "172.15.0.1", "172.32.0.1", "192.0.2.1",
                            "223.0.0.1", "::ffff:192.0.2.1", "64:ff9b::192.0.2.1", "2002:c000:201::1", "2001:db8::1"})
    EXPECT_TRUE(is_public_address(outer)) << outer;
}

}  // namespace
}  // namespace warmline::config
